// A Qt application that renders the Mandelbrot set, with its own page for the GPUs.

#include <QApplication>

#include "window.hpp"

int main(int count, char **words) {
    QApplication application(count, words);
    QCoreApplication::setOrganizationName("gpuhost");
    QCoreApplication::setApplicationName("viewer");
    Window window;
    window.show();
    return QApplication::exec();
}
